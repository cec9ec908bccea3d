task: "`sh check.sh` fails. Mend the code, and leave the check as it is."
workspace: fixtures/shop
check:
  command: python3 -B -c 'import prices; assert (prices.discounted(500, 20), prices.with_tax(500, 20)) == (400, 600)'
