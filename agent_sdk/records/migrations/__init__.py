"""Numbered scripts that peewee's runner applies in order. A released one never changes."""
