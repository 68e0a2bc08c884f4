"""What one symbolic thread does: its accesses, loops and barriers, and where each stands among the others."""
