task: How many cents do the paid orders in orders.csv come to? Answer in digits only.
workspace: fixtures/shop
check: {contains: "185417"}
split: holdout
