# @package _global_
# Does a summary keep more in fixed fields, or beside a searchable copy of the history?
label: summary-format
arms:
  prose: [strategy=compact]
  fields: [strategy=compact, strategy.fields=true]
  fields-and-history: [strategy=compact+history, strategy.fields=true]
