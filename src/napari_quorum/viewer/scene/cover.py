"""The user's layers that are hidden for a while, as they would cover a result."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer


class Cover:
    """Hides layers until they are restored, and knows which scans lie over a result's own."""

    def __init__(self, viewer: ViewerModel, is_scan: Callable[[Layer], bool]) -> None:
        self._viewer, self._is_scan = viewer, is_scan
        self.hidden: list[Layer] = []
        self.is_new = False
        """Whether another scan has come up since a result was last drawn."""
        self._in_the_way: list[Layer] = []
        viewer.layers.events.inserted.connect(self._on_inserted)

    def hide(self, layers: Iterable[Layer]) -> None:
        """Hide layers until `restore`."""
        for layer in layers:
            if layer.visible:
                layer.visible = False
                self.hidden.append(layer)

    def restore(self, keep_hidden: Sequence[Layer] = ()) -> None:
        """Show again what was hidden."""
        hidden, self.hidden = self.hidden, [one for one in self.hidden if one in keep_hidden]
        for layer in hidden:
            if layer not in keep_hidden:
                layer.visible = True

    def forget(self, layer: Layer) -> None:
        """Leave a layer as it is from now on."""
        self.hidden = [other for other in self.hidden if other is not layer]
        self._in_the_way = [other for other in self._in_the_way if other is not layer]

    def lay_bare(self, scan: Layer) -> None:
        """Show a scan with no other over it."""
        self.restore()
        self.hide(filter(self._is_opaque, self._above(scan)))
        scan.visible = self.is_new = True

    def make_way(self, scan: Layer | None, is_back: bool) -> None:
        """All scans make way as a result comes back. One that the user then shows stays."""
        self.is_new = False
        if not is_back:
            self._in_the_way = [one for one in self._in_the_way if not one.visible]
        elif scan is not None and (scan.visible or scan in self.hidden):
            self._in_the_way = list(filter(self._is_opaque, self._above(scan)))
            self.hide(self._in_the_way)  # at once, or the next drawing would take them for wanted
        else:  # whichever is on screen serves as its anatomy
            self._in_the_way = []

    def over(self, scan: Layer | None, others: Sequence[Layer | None]) -> list[Layer]:
        """The scans above ``scan`` that have made way, or are among ``others``."""
        return [layer for layer in self._above(scan) if layer in (*others, *self._in_the_way)]

    def _above(self, layer: Layer | None) -> list[Layer]:
        listed = list(self._viewer.layers)  # a slice of napari's own would listen to every layer
        return listed if layer is None else listed[listed.index(layer) + 1 :]

    def _is_opaque(self, layer: Layer) -> bool:
        return self._is_scan(layer) and layer.opacity == 1 and layer.blending != "additive"

    def _on_inserted(self, event: Any) -> None:
        self.is_new |= self._is_opaque(event.value)
