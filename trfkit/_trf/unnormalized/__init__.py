"""Fields with no reference model: compact ones, those trained from zero, and earlier releases'.

Their normalisers are estimates with no bound, so each ends with a check for hidden mass.
"""
