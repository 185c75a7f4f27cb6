"""Treats an AOF as a dataset: its times, its server, and its replay."""
