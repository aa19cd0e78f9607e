"""This package turns texts or images into what a pretrained network takes, or into its embeddings.

Start at `encoder`, which joins the parts. `loading` finds a model's files and loads its network.
`preprocessing` gives the network its inputs. `network_embedder` embeds with any network, and
`sentence_embedder` with one that ships settings for sentence-transformers.
"""
