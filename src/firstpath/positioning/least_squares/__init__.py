"""Global l1 and l2 multilateration."""
