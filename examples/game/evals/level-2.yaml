task: Play level 2 of Orchard, for the highest score that you can get.
hidden: [hidden/score.py, hidden/key]
check: {score: python3 -I score.py 2}
limits: {turns: 30}
split: train
