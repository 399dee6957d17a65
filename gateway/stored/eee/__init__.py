"""Quality records, in the format of Every Eval Ever (EEE).

document   the format's fields, which the reader and the writer share
writer     writes the record of a score that `paceline eval` measured
reader     turns a record, ours or a publisher's, into scores
recovery   compares a variant's scores with those of its reference
"""
