"""The guided terminal interface. All text is shown as `Text`, so none is read as markup."""
