"""`paceline eval`: how well each variant answers, and the Every Eval Ever records that say so.

task, task_file, generated   the questions
settings, variants           how they are asked, and of whom
calls, asking, matching      the calls, the rounds of questions, and whether a reply is right
interrupt                    stopping the calls on a signal
folder                       the answers so far, on disk
scores, summary              the figures
publish, display             the files that hold them, and what the terminal shows
imported                     `--import`, which shows records and asks nothing
fidelity/                    `--fidelity`, which compares builds token by token, and needs no answers
"""
