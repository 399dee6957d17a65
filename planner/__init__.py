"""`paceline plan`: what a fleet would do with recorded traffic. plan.py is the way in."""
