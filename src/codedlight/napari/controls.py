"""Small widgets that both panels use."""

from collections.abc import Callable
from functools import cache

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QComboBox,
    QFileDialog,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QPushButton,
    QWidget,
)

from codedlight.core.remarks import HEADLINES
from codedlight.io.result import Result
from codedlight.learning.model import load_model, shipped_models

NO_MODEL = "none"
VERDICT_COLOURS = {"fits": "#2da44e", "doubtful": "#e5484d", "unchecked": "#d49b12"}


def plain_label() -> QLabel:
    """A wrapping label in which file names and other users' text are never taken for markup."""
    label = QLabel()
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    # A long path has nowhere to wrap, and must not widen the panel.
    label.setMinimumWidth(1)
    return label


def button(text: str, action: Callable[[], object]) -> QPushButton:
    """A button that calls ``action``."""
    pushed = QPushButton(text)
    pushed.clicked.connect(lambda: action())
    return pushed


def side_by_side(*widgets: QWidget) -> QWidget:
    """The widgets in a row."""
    row = QHBoxLayout(holder := QWidget())
    row.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        row.addWidget(widget)
    return holder


def with_browser(
    field: QLineEdit, ask: Callable[[], str], holder: QWidget | None = None
) -> QWidget:
    """``field``, or the widget that holds it, beside a button that fills it from a dialogue."""
    browse = button("…", lambda: field.setText(ask() or field.text()))
    browse.setFixedWidth(28)
    return side_by_side(holder or field, browse)


@cache
def _kind_of(model: str) -> str:
    return load_model(model).kind


class ModelChoice(QComboBox):
    """The shipped models, or a file's path."""

    def __init__(self) -> None:
        super().__init__()
        self.setEditable(True)
        self.offer(None)

    def offer(self, kind: str | None) -> None:
        """List the models of one kind of microscope, or all. A path that was typed stays."""
        chosen = self.currentText()
        names = [name for name in shipped_models() if kind in (None, _kind_of(name))]
        self.clear()
        self.addItems([NO_MODEL, *names])
        if chosen and (chosen in names or chosen not in shipped_models()):
            self.setCurrentText(chosen)

    def chosen(self) -> str | None:
        """The ``model`` option."""
        text = self.currentText().strip()
        return None if text in ("", NO_MODEL) else text

    def with_browser(self) -> QWidget:
        """This choice, beside a button that picks a file."""
        field = self.lineEdit()
        assert field is not None
        return with_browser(field, lambda: QFileDialog.getOpenFileName(self, "Model")[0], self)


def show_verdict(label: QLabel, result: Result | None) -> None:
    """Put a result's verdict in a plain label, or hide it."""
    label.setVisible(result is not None)
    if result is not None:
        label.setText("\n".join([HEADLINES[result.verdict], *result.remarks.reasons]))
        colour = VERDICT_COLOURS[result.verdict]
        label.setStyleSheet(f"border-left: 5px solid {colour}; border-radius: 0; padding: 4px;")
