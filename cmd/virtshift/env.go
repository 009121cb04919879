package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/virtshift/virtshift/cluster"
	"github.com/virtshift/virtshift/provision"
)

var shells = []string{"bash", "zsh", "fish", "sh"}

func newEnv(a *app) *cobra.Command {
	var shell string
	var env provision.EnvOptions
	command := a.takesName(&cobra.Command{
		Use: "env [NAME]", GroupID: groupOperate,
		Short: "Print the shell commands that point oc and kubectl at a cluster",
		Long: `Prints the shell commands that set KUBECONFIG. For a cluster on a remote host, or
with --proxy, that is a copy of the kubeconfig which goes through a proxy on
loopback. env starts the proxy in the background, and down ends it.`,
		Example: "  eval \"$(virtshift env demo)\"\n  virtshift env demo --shell fish | source",
		RunE: func(command *cobra.Command, _ []string) (err error) {
			if shell == "" {
				shell = filepath.Base(os.Getenv("SHELL"))
			} else if !slices.Contains(shells, shell) {
				return cluster.Invalidf("--shell is %q; use one of %s", shell, strings.Join(shells, ", "))
			}
			if env.Program, err = os.Executable(); err != nil {
				return err
			}
			environment, err := provision.Env(command.Context(), a.options(), env)
			if err != nil {
				return err
			}
			return a.print(environment, func(w io.Writer) { writeExports(w, shell, environment.Variables) })
		},
	})
	command.Flags().StringVar(&shell, "shell", "", "the `shell` to write for: bash, zsh, fish or sh (default: from $SHELL)")
	command.Flags().BoolVar(&env.Proxy, "proxy", false, "use the proxy for a local cluster too, so that oc needs no DNS")
	_ = command.RegisterFlagCompletionFunc("shell", cobra.FixedCompletions(shells, cobra.ShellCompDirectiveNoFileComp))
	return command
}

func newProxy(a *app) *cobra.Command {
	var port uint16
	command := a.takesName(&cobra.Command{
		Use: "proxy [NAME]", GroupID: groupOperate,
		Short: "Serve a proxy through which oc and browsers reach a cluster",
		Long: `Serves an HTTP CONNECT proxy on loopback until Ctrl-C or down. It reaches the
cluster's own names, on ports 80, 443 and 6443, through the libvirt host. env
starts one in the background when it is needed; this one takes its place.`,
		Example: "  virtshift proxy demo --port 8118 --connect qemu+ssh://me@server/system",
		RunE: func(command *cobra.Command, _ []string) error {
			return provision.Proxy(command.Context(), a.options(), provision.ProxyOptions{Port: int(port), Listening: func(environment provision.Environment) error {
				return a.print(environment, func(w io.Writer) {
					fmt.Fprintf(w, "# The proxy listens at %s. For oc, in another shell:\n", environment.ProxyURL)
					writeExports(w, filepath.Base(os.Getenv("SHELL")), environment.Variables)
				})
			}})
		},
	})
	command.Flags().Uint16Var(&port, "port", 0, "the `port` on 127.0.0.1 (default: the one last used, or any)")
	return command
}

func writeExports(w io.Writer, shell string, variables map[string]string) {
	format := "export %s=%s\n"
	if shell == "fish" {
		format = "set -gx %s %s;\n"
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		fmt.Fprintf(w, format, name, shellQuote(variables[name]))
	}
}

var plainWord = regexp.MustCompile(`^[\w./,:-]+$`)

// shellQuote keeps backslashes outside the quotes, where all the shells read them alike.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(text) + "'"
}
