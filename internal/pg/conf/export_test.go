package conf

var ParametersOf = parametersOf
