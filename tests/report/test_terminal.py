import pandas as pd

from leaksim.report.blocks import Paragraph, Table
from leaksim.report.terminal import print_page


def test_print_page_escapes_markup_and_control_characters(capsys):
    paragraph = Paragraph("[red]a\x1b[2J", show_in_terminal=True)
    table = Table("table", "caption", pd.DataFrame({"[/x]": ["[bold]b"]}), show_in_terminal=True)
    print_page([paragraph, table])
    output = capsys.readouterr().out
    assert all(text in output for text in ("[red]a?[2J", "[/x]", "[bold]b"))
