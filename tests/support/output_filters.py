"""Filtering a stage's outputs, and normalizing text for comparison."""

import re


def filter_by_type(record_type, records):
    return [record for record in records if isinstance(record, record_type)]


def get_status_codes(records):
    return [record.code for record in records if hasattr(record, "code")]


def normalize_words(text):
    return " ".join(re.findall(r"[a-z0-9']+", text.lower()))
