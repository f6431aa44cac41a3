"""DuckDB, kept to reading the one local file that it is given."""

import glob
from functools import cached_property
from pathlib import Path
from typing import Any

from tikhon.errors import InputError


class Database:
    @cached_property
    def connection(self) -> Any:
        """Made on first use: a small CSV file is read without it."""
        import duckdb

        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
        }
        connection = duckdb.connect(config=settings)
        connection.execute("SET enable_progress_bar = false")
        return connection

    def fetch(self, query: str, path: Path, **parameters: Any) -> dict[str, Any]:
        """The result's columns as arrays, masked where there are nulls. ``$path`` is the file."""
        import duckdb

        # An absolute path is never a URL, and an escaped one never a pattern.
        parameters["path"] = glob.escape(str(path.absolute()))
        try:
            return self.connection.sql(query, params=parameters).fetchnumpy()
        except duckdb.Error as error:
            raise InputError(f"{path} can't be read. {str(error).splitlines()[0]}") from error
