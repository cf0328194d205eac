package conf

import "regexp"

const (
	secretName  = `[-\w]*(?:pass(?:word|wd|phrase)?|pwd|secret|token|[-_]key|apikey|credentials?|sig(?:nature)?)`
	secretValue = `(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\\.|[^\s\\])+`
)

// secrets match what leads up to a secret, and then the secret.
var secrets = []*regexp.Regexp{
	regexp.MustCompile(`(://[^/:@\s]*:)[^/\s]+(@)`),
	regexp.MustCompile(`(?i)(\b` + secretName + `\s*=\s*)` + secretValue),
	regexp.MustCompile(`(?i)((?:^|\s)-` + secretName + `\s+)` + secretValue),
	regexp.MustCompile(`(\b(?:sshpass\s+-p|openssl\s[^|;&]*-[kK]\s)\s*)` + secretValue),
	regexp.MustCompile(`(\s(?:-u|--user)[\s=]*['"]?[^\s:]+:)[^\s'"]+`),
	regexp.MustCompile(`(?i)((?:authorization|-token|-key):\s*)[^'"]+`),
}

// Mask hides the passwords and keys that it recognises in a command or a
// connection string.
func Mask(text string) string {
	for _, secret := range secrets {
		text = secret.ReplaceAllString(text, "${1}***${2}")
	}
	return text
}
