"""A model as a static site, which answers in the browser of a phone and without a network."""

MARK = ".quanvex-site"
INDEX = "index.html"
