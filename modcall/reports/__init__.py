"""The one page template and set of charts of every `report.html`. No plotting library is used."""
