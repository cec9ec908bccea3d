task: Play level 8 of Orchard, for the highest score that you can get.
hidden: [hidden/score.py, hidden/key]
check: {score: python3 -I score.py 8}
limits: {turns: 30}
split: holdout
