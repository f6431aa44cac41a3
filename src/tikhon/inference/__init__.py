"""From a chosen model to answers for users' tables: predictions, intervals and importance."""
