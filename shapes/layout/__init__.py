"""Planning for copies that change the layout."""
