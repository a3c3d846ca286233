"""Small helpers that depend on no other capsnet package."""
