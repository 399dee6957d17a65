"""`paceline eval`: how well each variant answers, and the Every Eval Ever records that say so."""
