"""Holds the ACL users, and decides what each may do."""
