"""From users' tables to the numbers that families fit."""
