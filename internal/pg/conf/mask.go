package conf

import "github.com/pgahead/pgahead/internal/sys/lazyre"

const (
	secretName  = `[-\w]*(?:pass(?:word|wd|phrase)?|pwd|secret|token|[-_]key|apikey|credentials?|sig(?:nature)?)`
	secretValue = `(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\\.|[^\s\\])+`
)

// secrets match what leads up to a secret, and then the secret.
var secrets = []*lazyre.Regexp{
	lazyre.New(`(://[^/:@\s]*:)[^/\s]+(@)`),
	lazyre.New(`(?i)(\b` + secretName + `\s*=\s*)` + secretValue),
	lazyre.New(`(?i)((?:^|\s)-` + secretName + `\s+)` + secretValue),
	lazyre.New(`(\b(?:sshpass\s+-p|openssl\s[^|;&]*-[kK]\s)\s*)` + secretValue),
	lazyre.New(`(\s(?:-u|--user)[\s=]*['"]?[^\s:]+:)[^\s'"]+`),
	lazyre.New(`(?i)((?:authorization|-token|-key):\s*)[^'"]+`),
}

// Mask hides the passwords and keys that it recognises in a command or a
// connection string.
func Mask(text string) string {
	for _, secret := range secrets {
		text = secret.ReplaceAllString(text, "${1}***${2}")
	}
	return text
}
