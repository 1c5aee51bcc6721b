"""Writes beside each template what transformers renders from it."""

import json
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

from transformers.utils import chat_template_utils

here = Path(__file__).parent
with patch.object(chat_template_utils, "datetime") as clock:
    clock.now.return_value = datetime(2031, 3, 4, 17, 6, 7)
    for path in here.glob("*.jinja"):
        variables = json.loads((here / "variables.json").read_text())
        rendered, _ = chat_template_utils.render_jinja_template(
            [variables.pop("messages")], chat_template=path.read_text(), **variables
        )
        path.with_suffix(".txt").write_text(rendered[0])
