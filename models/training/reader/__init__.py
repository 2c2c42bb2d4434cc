"""Trains and scores the reader, which turns a query's words into a typed plan."""
