package conf

var NamesOf = namesOf
