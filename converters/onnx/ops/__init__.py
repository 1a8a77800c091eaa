"""Lowering rules, a file per op family. Every module here is imported when a rule is first needed."""
