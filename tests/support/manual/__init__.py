"""Follows a page of the manual as its reader would. `pages` says how a page is written."""
