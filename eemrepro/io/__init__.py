"""Readers that turn files, data frames and OpenML downloads into a typed `Table`."""
