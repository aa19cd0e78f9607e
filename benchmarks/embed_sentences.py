"""python embed_sentences.py IN.tsv OUT.npz: MiniLM's 384 features for each labelled sentence.

It needs transformers, so it runs in the peers' environment.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

lines = Path(sys.argv[1]).read_text("utf-8").splitlines()
sentences, labels = zip(*(line.rsplit("\t", 1) for line in lines), strict=True)
tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
features = torch.empty(len(lines), model.config.hidden_size)
by_length = torch.tensor([len(sentence) for sentence in sentences]).argsort()
with torch.no_grad():
    for rows in by_length.split(64):
        tokens = tokenizer([sentences[row] for row in rows], padding=True, return_tensors="pt")
        summed = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
        features[rows] = torch.nn.functional.normalize(summed)
np.savez(sys.argv[2], x=features.numpy(), y=np.array(labels, dtype=int))
