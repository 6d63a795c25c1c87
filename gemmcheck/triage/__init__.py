"""From a failing case to a fault: reproduce it, shrink it, explain it, and tell it from others."""
