"""Rules and planning for what moves data without arithmetic."""
