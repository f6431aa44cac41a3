"""Linear fits under any penalty and loss."""
