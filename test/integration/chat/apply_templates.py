"""Prints what transformers makes of conversations, as a list of prompts for each folder.

Its standard input has the conversations, and its arguments are folders with a tokenizer. A
conversation that a template refuses gives null.
"""

import json
import sys

from jinja2 import TemplateError
from transformers import AutoTokenizer


def prompt(tokenizer, messages):
    try:
        return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    except TemplateError:
        return None


conversations = json.load(sys.stdin)
tokenizers = map(AutoTokenizer.from_pretrained, sys.argv[1:])
json.dump([[prompt(each, c) for c in conversations] for each in tokenizers], sys.stdout)
