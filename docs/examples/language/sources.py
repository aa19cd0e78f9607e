"""Fine-tunes a language model's adapters, and learns how much each source of text should count."""

import random
from pathlib import Path

import peft
import torch
import transformers

import dsbo

SOURCES = ("clean", "shuffled")


class Sentences(torch.utils.data.Dataset):
    """Each is tokenized when a batch needs it."""

    def __init__(self, tokenizer, sentences, tokens):
        self.tokenizer, self.sentences, self.tokens = tokenizer, sentences, tokens

    def __len__(self):
        return len(self.sentences)

    def __getitem__(self, row):
        text, source = self.sentences[row]
        encoded = self.tokenizer(
            text, padding="max_length", max_length=self.tokens, truncation=True
        )
        return {"source": source, **{key: torch.tensor(value) for key, value in encoded.items()}}


class WeighSources(dsbo.Problem):
    """x has a logit for each source, and y is the adapters. Validation rows are clean text."""

    def __init__(self, text="sentences.txt", model="distilbert/distilgpt2", tokens=16):
        self.text, self.model, self.tokens = Path(__file__).parent / text, model, tokens

    def load(self, agent):
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.model)
        tokenizer.pad_token = tokenizer.eos_token
        lines = self.text.read_text().splitlines()[agent.index :: agent.count]
        shuffle = random.Random(agent.index).sample
        shuffled = [
            (" ".join(shuffle(words, len(words))), 1) for words in map(str.split, lines[3::4])
        ]
        clean = [[(line, 0) for line in lines[first::4]] for first in range(3)]
        splits = clean[0] + shuffled, clean[1], clean[2]
        return dsbo.Data(*(Sentences(tokenizer, split, self.tokens) for split in splits))

    def init(self, data):
        base = transformers.AutoModelForCausalLM.from_pretrained(self.model)
        adapted = peft.get_peft_model(base, peft.LoraConfig(r=4, fan_in_fan_out=True)).eval()
        logits = dsbo.Variable(torch.zeros(len(SOURCES)), scale=10, bounds=(-3, 3))
        return {"logits": logits}, dsbo.Variable(adapted, pretrained=True)

    def losses(self, y, batch):
        """For each sentence, the mean over its tokens."""
        ids, mask = batch["input_ids"], batch["attention_mask"]
        logits = y(input_ids=ids, attention_mask=mask).logits[:, :-1]
        each = torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none"
        )
        return (each.view(len(ids), -1) * mask[:, 1:]).sum(1) / mask[:, 1:].sum(1).clamp_min(1)

    def upper(self, x, y, batch):
        return self.losses(y, batch).mean()

    def lower(self, x, y, batch):
        weights = len(SOURCES) * x["logits"].softmax(0)
        return (weights[batch["source"]] * self.losses(y, batch)).mean()

    def metrics(self, x, y, batch):
        return {"text_loss": self.upper(x, y, batch)}
