"""Builds the page as a tree of elements, so that no text from an image can become markup."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from imagelint.text import printable


def tag(name: str, /, *children: Element | str | None, **attributes: object) -> Element:
    """`name` may end in classes, as in "p.note". None, "" and attributes that are False are left out."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        if value is not False:
            element.set(key.replace("_", "-"), "" if value is True else printable(str(value)))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + printable(child)
        elif child:
            element.text = (element.text or "") + printable(child)
    return element
