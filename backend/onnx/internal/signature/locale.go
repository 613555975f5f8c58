package signature

/*
#include <locale.h>
#include <stdlib.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

static int has_locale(const char *name) {
	locale_t locale = newlocale(LC_ALL_MASK, name, 0);
	if (locale) freelocale(locale);
	return locale != 0;
}
*/
import "C"

import "unsafe"

// neutralLocale changes the case of letters as English does, and comes with the C library.
const neutralLocale = "C.UTF-8"

func hasLocale(name string) bool {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.has_locale(text) != 0
}
