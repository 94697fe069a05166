"""A name that every output format must escape, and an HTML parser."""

from html.parser import HTMLParser

MARKUP_NAME = r"<script>x</script> $\frac{ [red] 50% & _#"
"""It contains HTML, Matplotlib mathtext, Rich markup and LaTeX special characters."""


class ParsedReport(HTMLParser):
    """The tag names, URLs and text of `html`."""

    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.urls = []
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
