"""What a user should hear about a table that was fitted."""

from tikhon.inference.fitted import Fitted

_NAMED = 10


def cautions(fitted: Fitted) -> list[str]:
    """Sentences on the columns and then the rows. Columns ignored for one reason share one."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in fitted.encoder.ignored.items():
        by_reason.setdefault(reason, []).append(repr(name))
    ignored = [
        f"Ignored {', '.join(names[:_NAMED])}"
        + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")
        + f"{', each because' if len(names) > 1 else ':'} {reason}."
        for reason, names in by_reason.items()
    ]
    return [*ignored, *fitted.encoder.cautions, *fitted.choice.cautions]
