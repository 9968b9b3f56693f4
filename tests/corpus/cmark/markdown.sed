# Makes Markdown of plain words. Of every nine lines, one is a heading, two a list and one a quotation.
1~9s/.*/\n## &\n/
3~9s/^/- /
4~9s/^/- /
6~9s/.*/\n> &\n/
# Emphasis, links and code.
s/ (e[a-z]+) / *\1* /g
s/ (ta[a-z]+) / [\1](#\1) /g
s/ (s[a-z]{2}) / `\1` /g
