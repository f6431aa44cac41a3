"""Release 0.1's pickles import this. Nothing else should."""

from tikhon.io.migration import revive_modules

revive_modules()
