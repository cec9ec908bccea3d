task: Play level 4 of Orchard, for the highest score that you can get.
hidden: [hidden/score.py, hidden/key]
check: {score: python3 -I score.py 4}
limits: {turns: 30}
split: train
