"""What a trainer minimises."""
