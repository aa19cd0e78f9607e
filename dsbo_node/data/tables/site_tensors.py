"""This module turns a site's splits into the tensors that the engine trains on."""

from dataclasses import dataclass, replace
from functools import cache, partial, reduce

import torch

from dsbo_node.data.agent_data import (
    DataInfo,
    DataWithInfo,
    LazyRowLoaders,
    Rows,
    move_rows_to_device,
)
from dsbo_node.data.tables.columns.typed_table import TypedTable
from dsbo_node.data.tables.encoding.column_encoders import CategoryEncoder
from dsbo_node.data.tables.encoding.table_encoder import TableEncoder
from dsbo_node.data.tables.encoding.tensors import make_feature_tensor
from dsbo_node.data.tables.encoding.text_or_image_encoder import TextOrImageEncoder
from dsbo_node.data.tables.site_preparation import SitePreparation
from dsbo_node.data.tables.splits.site_splits import SiteSplits, TableRows


@dataclass(frozen=True)
class SiteTensorBuilder:
    """A builder encodes each site's rows in the way that all sites have agreed on.

    Attributes:
        sources: The encoder of the `source` column, if the run has one.
        media: The encoder of the texts or images, if the model reads those.
    """

    encoder: TableEncoder
    sources: CategoryEncoder | None
    media: TextOrImageEncoder | None
    preparation: SitePreparation

    def build(self, sites: list[SiteSplits]) -> list[DataWithInfo]:
        """Return each site's tensors, with what the engine must know about its rows."""
        shared_info = DataInfo(
            unchecked={},
            schema=self.encoder.to_json(),
            sources=tuple(self.sources.levels) if self.sources else (),
            base=self.media.fingerprint if self.media else None,
            pretrained=self.media.record if self.media else None,
        )
        return [self._build_site(site, shared_info) for site in sites]

    def _build_site(self, site: SiteSplits, shared_info: DataInfo) -> DataWithInfo:
        site = self.preparation.leave_out_wild_targets(site)
        parts = self.preparation.hide_nearly_empty_columns(site)
        tensors = {split: self._encode_rows(part) for split, part in parts.items()}
        self.preparation.clip_far_values(tensors, site.agent.name)
        info = replace(
            shared_info,
            unchecked=site.identify_unchecked_rows(),
            trusted=site.trusted,
            split_record=site.record,
            groups={split: groups[parts[split].rows] for split, groups in site.groups.items()},
            cell_formats=site.parts["train"].table.formats.to_json(),
        )
        if self.media and self.media.is_lazy:
            info = replace(info, lazy=_make_lazy_loaders(self.media, site, tensors["train"]))
        return DataWithInfo(
            train=tensors["train"],
            val=tensors["val"],
            test=tensors["test"],
            holdout=tensors["holdout"],
            classes=tuple(self.encoder.target.levels or ()) or None,
            features=self.encoder.feature_names or None,
            info=info,
        )

    def _encode_rows(self, part: TableRows) -> Rows:
        """Return the features, the sources if the run has any, and the targets.

        Lazy rows have their positions in the table in place of features.
        """
        if self.media and self.media.is_lazy:
            features = torch.from_numpy(part.rows)
        else:
            features = make_feature_tensor(self.encoder, part.table, part.rows)
        targets = torch.from_numpy(self.encoder.transform_target(part.table, part.rows))
        if not self.sources:
            return features, targets
        if part.table.sources is None:  # Only a training row's source is used.
            return features, torch.zeros(len(targets), dtype=torch.int64), targets
        sources = self.sources.find_positions(part.table.sources, part.rows)
        return features, torch.from_numpy(sources), targets


def _make_lazy_loaders(media: TextOrImageEncoder, site: SiteSplits, train: Rows) -> LazyRowLoaders:
    def load(table: TypedTable, stored: Rows) -> Rows:
        return media.features(table, stored[0].cpu().numpy()), *stored[1:]

    tables = {split: part.table for split, part in site.parts.items()}
    distinct_tables = list({id(table): table for table in tables.values()}.values())
    others = move_rows_to_device(train[1:], "cpu")
    other_examples = (tensor.new_zeros(2, *tensor.shape[1:]) for tensor in others)
    return LazyRowLoaders(
        loaders={split: partial(load, table) for split, table in tables.items()},
        example=(media.example(tables["train"]), *other_examples),
        fingerprint=reduce(media.checksum, distinct_tables, 0),
        full_checksum=cache(lambda: reduce(media.full_checksum, distinct_tables, 0)),
        is_pure=True,
    )
