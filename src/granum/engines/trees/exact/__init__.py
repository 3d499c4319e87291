"""The grower of trees that try every cut of every feature.

The table is sorted once (`lists`). A tree grows a level at a time: each node's rows become integer amounts (`level`),
every feature's list is scanned for its best cut (`scan`, `categories`), the node chooses among them (`search`), and
its rows and lists are handed to its children in order (`split`, `divide`). Sums of integers do not depend on their
order, so neither threads nor the order of tied rows can change a tree.
"""
