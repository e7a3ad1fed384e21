"""Charts, each drawn on an empty matplotlib Figure or SubFigure with no pyplot and no Qt.

Text, lines and backgrounds take their colours from rcParams, so the caller sets the theme.
"""
