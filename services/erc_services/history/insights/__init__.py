"""A period's causes of negative emotions, their trends, and upset rates.

Everything is computed per request from the calls that pass the user's filter, and nothing is stored or
cached. So erasure and access limits need no code here, and recording a call costs nothing extra.
"""
