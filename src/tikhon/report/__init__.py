"""The HTML page that describes a fit."""
